FROM python:3.11-slim
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    # The package adds a user, and gives files away.
 && apt-get install -y --no-install-recommends \
        greeter \

 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/log/apt/* /var/log/dpkg.log
RUN greeter >/greeting
