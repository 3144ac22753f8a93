FROM busybox AS wheels
RUN mkdir /dist && echo wheel >/dist/apex.whl

FROM busybox
RUN --mount=type=bind,from=wheels,source=/dist,target=/wheels cp /wheels/apex.whl /installed
RUN --mount=type=tmpfs,target=/build echo scratch >/build/object.o && cp /build/object.o /linked
