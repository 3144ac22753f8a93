FROM busybox
ARG NB_USER=jovyan
ARG NB_UID=1000
RUN echo "$NB_USER:x:$NB_UID:100::/home/$NB_USER:/bin/sh" >>/etc/passwd \
 && mkdir -p /home/$NB_USER && chown $NB_UID /home/$NB_USER
USER $NB_USER
WORKDIR /home/$NB_USER
COPY --chown=$NB_UID:$NB_UID configs/ .jupyter/
RUN echo "$(id -u) $(id -g) $(id -un) $HOME $PWD" >whoami
CMD jupyter lab --ip=0.0.0.0
