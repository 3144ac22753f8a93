FROM nvcr.io/nvidia/pytorch:25.01-py3
COPY requirements.txt wheels/*.whl /tmp/deps/
RUN pip install --no-index --find-links=/tmp/deps -r /tmp/deps/requirements.txt && \
    rm -r /tmp/deps
WORKDIR /workspace/train
COPY . .
CMD ["python3", "train.py"]
