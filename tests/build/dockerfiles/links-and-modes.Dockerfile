FROM nvidia/cuda:12.4.1-runtime
RUN mkdir -p /opt/tools/private /scratch && cd /opt/tools \
 && echo tool >a && ln a b && ln -s /opt/tools/a c && ln -s missing d && mkfifo pipe \
 && echo key >private/key && chmod 000 private/key && chmod 500 private \
 && chmod 1777 /scratch && chmod 2755 a
COPY scripts/ /usr/local/cuda/bin/
COPY latest.yaml /etc/train.yaml
