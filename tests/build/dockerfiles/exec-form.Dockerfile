FROM busybox
ENV MODEL=llama
RUN ["mkdir", "-p", "/models/$MODEL", "/a b"]
RUN ["/bin/sh", "-c", "echo \"$MODEL\" >/models/name"]
RUN [ -d /models ] && echo bracket >/models/test
ENTRYPOINT python3 -m serve
CMD ["--help"]
