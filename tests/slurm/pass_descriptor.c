/* Passes a descriptor with an RLIMIT_NOFILE of 0, which works only while no other of this user waits in a socket. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

int main(void) {
    int ends[2];
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {{.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct iovec byte = {"x", 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}))
        return 2;
    *(int *)CMSG_DATA(&control.header) = 2;
    if (sendmsg(ends[0], &message, 0) == 1)
        return 0;
    perror("sendmsg");
    return 1;
}
