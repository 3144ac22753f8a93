/* enosys NUMBER[=ERRNO],... PROGRAM ARGUMENT...: runs a program for which those system calls fail,
 * by default with ENOSYS. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (char *number = strtok(argv[1], ","); number; number = strtok(NULL, ",")) {
		char *error = strchr(number, '=');
		struct sock_filter filter[] = {
			BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
			BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(number), 0, 1),
			BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error ? atoi(error + 1) : ENOSYS)),
			BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		};
		struct sock_fprog program = { 4, filter };
		if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
			perror("seccomp");
			return 1;
		}
	}
	execvp(argv[2], argv + 2);
	perror(argv[2]);
	return 1;
}
