FROM nvidia/cuda:12.4.1-runtime
ENTRYPOINT []
WORKDIR /workspace
WORKDIR runs/../experiments
RUN pwd >here
CMD ["/bin/sh"]
