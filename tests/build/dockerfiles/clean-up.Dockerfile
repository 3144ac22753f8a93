FROM nvidia/cuda:12.4.1-runtime
RUN rm /usr/local/cuda/lib64/libcudart_static.a /etc/os-release
RUN rm -r /usr/local/cuda/samples && mkdir /usr/local/cuda/samples && echo gone >/usr/local/cuda/samples/README
RUN mv /usr/local/cuda/bin/nvcc /usr/local/cuda/bin/nvcc.real && rm -r /opt/nvidia && echo file >/opt/nvidia
