FROM nvidia/cuda:12.4.1-runtime
WORKDIR /srv
COPY src/ ./src/
COPY --chmod=755 scripts/serve.sh /usr/local/bin/serve
EXPOSE 8000 8001/tcp 9000/udp
HEALTHCHECK --interval=1m30s --timeout=5s --start-period=10s --retries=3 \
  CMD wget -qO- localhost:8000/health || exit 1
STOPSIGNAL SIGINT
ENTRYPOINT ["serve", "--port", "8000"]
