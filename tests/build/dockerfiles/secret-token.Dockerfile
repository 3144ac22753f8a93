# options: --secret id=hf_token,src=token
FROM busybox
RUN --mount=type=secret,id=hf_token \
    sha256sum </run/secrets/hf_token >/token-sum
RUN --mount=type=secret,id=hf_token,target=/root/.token,required=true wc -c </root/.token >/token-size
RUN --mount=type=secret,id=absent test ! -s /run/secrets/absent
