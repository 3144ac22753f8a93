FROM busybox
ENV CONDA_DIR=/opt/conda
COPY scripts/install-conda.sh /tmp/
RUN sh /tmp/install-conda.sh -b -p $CONDA_DIR && rm /tmp/install-conda.sh
SHELL ["/opt/conda/bin/conda", "run", "/bin/sh", "-eu", "-o", "pipefail", "-c"]
RUN echo $CONDA_DEFAULT_ENV | tee /active
