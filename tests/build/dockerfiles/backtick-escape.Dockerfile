# escape=`
FROM busybox
ENV DATA=/data `
    MODE=train
RUN echo "$DATA $MODE" `
    >/paths
