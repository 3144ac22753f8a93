# syntax=docker/dockerfile:1
FROM busybox
ARG MODEL=llama
RUN <<EOF
set -e
mkdir -p /opt/app
echo "$MODEL" >/opt/app/model
EOF
RUN cat <<'EOF' >/opt/app/env.sh && cat >/opt/app/second <<END
export RANK=$SLURM_PROCID
# A comment stays.
EOF
$MODEL
END
RUN <<-EOF
	#!/bin/awk -f
	BEGIN { print 6 * 7 > "/opt/app/answer" }
EOF
COPY <<EOF /opt/app/config.yaml
model: "${MODEL}"
EOF
COPY --chmod=755 <<"start.sh" /usr/local/bin/
exec serve $MODEL
start.sh
