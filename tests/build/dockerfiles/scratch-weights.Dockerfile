FROM busybox AS convert
COPY data/ /raw/
RUN mkdir /out && cat /raw/*.csv | gzip -n >/out/samples.gz && ln -s samples.gz /out/latest

FROM scratch
COPY --from=0 /out/ /models/
COPY README.md /
LABEL org.opencontainers.image.title="Model weights"
