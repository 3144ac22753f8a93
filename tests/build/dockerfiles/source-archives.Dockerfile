FROM nvidia/cuda:12.4.1-runtime
ADD vendor/nccl.tar.gz /opt/
ADD vendor/nccl.tar.xz /opt/second
ADD vendor/samples.csv.gz /opt/data/
COPY vendor/nccl.tar.gz /opt/kept/
RUN cd /opt/nccl && ./configure >configured
