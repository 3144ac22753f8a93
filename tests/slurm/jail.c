/* A SPANK plugin that makes /jail the root of slurmstepd, in the callback where Soperator's does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

const char plugin_name[] = "jail";
const char plugin_type[] = "spank";
unsigned int plugin_version;

/* Slurm wants its own release here, and the plugin under test has found that out. */
__attribute__((constructor)) static void adopt_version(void)
{
	plugin_version = *(unsigned int *)dlsym(dlopen(PLUGIN, RTLD_LAZY), "plugin_version");
}

int spank_remote(void *handle);

int slurm_spank_init_post_opt(void *handle, int count, char **arguments)
{
	if (spank_remote(handle) != 1)
		return 0;
	return -(unshare(CLONE_NEWNS) || mount("", "/", "", MS_REC | MS_SLAVE, "") || chdir("/jail") ||
		 syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH) || chdir("/"));
}
