FROM busybox
RUN echo installer >/tmp/installer && mkdir -p /run/sshd /var/lock/app && touch /run/sshd/keep
RUN cp /tmp/installer /installed
RUN echo 'LANG=C.UTF-8' >>/etc/environment
