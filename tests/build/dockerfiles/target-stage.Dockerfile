# options: --target develop
FROM nvidia/cuda:12.4.1-runtime AS base
ENV STAGE=base
RUN mkdir /opt/app && echo base >/opt/app/stage

FROM base AS develop
RUN echo "after $STAGE" >>/opt/app/stage
CMD ["sh"]

FROM base AS release
RUN false
