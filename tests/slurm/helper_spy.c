/* Stands in for the pyxis program. It logs how a helper was started, stops if asked to, and becomes the real one. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int count, char **words, char **variables) {
    if (count == 3 && strcmp(words[1], "helper") == 0) {
        unsigned seconds = alarm(0);
        alarm(seconds);
        int log = open("/shared/helpers", O_WRONLY | O_APPEND | O_CLOEXEC);
        dprintf(log, "%u %s dumpable=%d alarm=%d variables=%d\n", geteuid(), words[2],
                prctl(PR_GET_DUMPABLE) == 1, seconds > 0, variables[0] != NULL);
        char request[64];
        snprintf(request, sizeof request, "/shared/stop-%u-%s", geteuid(), words[2]);
        if (access(request, F_OK) == 0)
            raise(SIGSTOP);
    }
    execv("/usr/local/lib/slurm/pyxis.real", words);
    return 127;
}
