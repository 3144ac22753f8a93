# options: --build-arg MAX_JOBS=8 --build-arg CUDA=12.4.1
ARG CUDA=11.8.0
ARG FLAVOUR=runtime
FROM nvidia/cuda:${CUDA}-${FLAVOUR}
ARG CUDA
ARG MAX_JOBS=2
ARG WHEEL=flash_attn-cu$CUDA
ARG TARGETARCH
LABEL cuda=$CUDA
RUN echo "$MAX_JOBS $WHEEL ${FLAVOUR:-unseen} $TARGETARCH" >/arguments
