FROM busybox
WORKDIR /app
COPY *.txt train.p? ./
COPY configs/[a-m]*.yaml configs/
COPY src/*/layers.py /flat/
COPY ["data/with space.csv", "/data/with space.csv"]
COPY train.py renamed.py
COPY src/model src/utils merged/
