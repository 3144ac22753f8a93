FROM busybox
COPY --from=registry.example/tools/uv:0.5 /uv /uvx /usr/local/bin/
COPY --from=nvidia/cuda:12.4.1-runtime /usr/local/cuda/lib64/libcudart.so* /usr/lib/
RUN uv >/version
