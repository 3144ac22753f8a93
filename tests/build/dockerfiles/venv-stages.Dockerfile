ARG PYTHON=3.11
FROM python:${PYTHON}-slim AS Builder
RUN python3 -m venv --without-pip /opt/venv
ENV PATH="/opt/venv/bin:$PATH"
RUN --mount=type=bind,source=wheels,target=/wheels \
    --mount=type=cache,target=/var/cache \
    pip install --no-index /wheels/*.whl

FROM nvidia/cuda:12.4.1-runtime
COPY --from=Builder /opt/venv /opt/venv
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
