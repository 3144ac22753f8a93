from busybox
maintainer Research Team <team@example.invalid>
label org.opencontainers.image.source="https://git.example/team/train" \
      description="Trains \"small\" models" version=3
LABEL "com.example.vendor"="Example Lab"
RUN mkdir /data /checkpoints /logs
VOLUME ["/data", "/checkpoints"]
VOLUME /logs
