FROM busybox
COPY . /src
RUN find /src -type f | sort >/listing
