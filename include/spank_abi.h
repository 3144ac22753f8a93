/* The part of the SPANK ABI that the plugin uses. It is the same from Slurm 21.08 to 26.11. */

typedef struct spank_handle *spank_t;
typedef int spank_err_t;
typedef int (*spank_opt_cb_f)(int, const char *, int);

typedef enum spank_item {
	S_JOB_UID = 0,
	S_JOB_GID = 1,
	S_JOB_ID = 2,
	S_JOB_STEPID = 3,
	S_JOB_NNODES = 4,
	S_JOB_NODEID = 5,
	S_JOB_LOCAL_TASK_COUNT = 6,
	S_JOB_TOTAL_TASK_COUNT = 7,
	S_JOB_ARGV = 9,
	S_JOB_ENV = 10,
	S_TASK_EXIT_STATUS = 13,
	S_TASK_PID = 14,
	S_JOB_SUPPLEMENTARY_GIDS = 19,
	S_SLURM_VERSION = 20,
} spank_item_t;

typedef enum spank_context {
	S_CTX_LOCAL = 1,
	S_CTX_REMOTE = 2,
	S_CTX_ALLOCATOR = 3,
	S_CTX_SLURMD = 4,
	S_CTX_JOB_SCRIPT = 5,
} spank_context_t;

struct spank_option {
	char *name;
	char *arginfo;
	char *usage;
	int has_arg;
	int val;
	spank_opt_cb_f cb;
};

spank_context_t spank_context(void);
spank_err_t spank_option_register(spank_t, struct spank_option *);
spank_err_t spank_get_item(spank_t, spank_item_t, ...);
spank_err_t spank_setenv(spank_t, const char *, const char *, int);
spank_err_t spank_job_control_setenv(spank_t, const char *, const char *, int);
spank_err_t spank_unsetenv(spank_t, const char *);
void slurm_error(const char *, ...);
void slurm_info(const char *, ...);
void slurm_spank_log(const char *, ...);
