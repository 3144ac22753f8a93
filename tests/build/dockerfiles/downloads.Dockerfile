FROM busybox
ADD https://registry.example/v2/ /opt/downloads/answer.json
RUN wc -c </opt/downloads/answer.json >/size
