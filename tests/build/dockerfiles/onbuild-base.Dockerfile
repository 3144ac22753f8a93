FROM busybox AS template
ONBUILD COPY requirements.txt /app/
ONBUILD RUN wc -l </app/requirements.txt >/app/count

FROM template
RUN cp /app/count /count
