# A sandbox image for data work, notebook sessions included:
#   docker build -t countersign-data -f deploy/data.Dockerfile deploy
ARG BASE_IMAGE=python:3-slim
FROM $BASE_IMAGE

# One font for Chinese, Japanese and Korean, which matplotlib turns to for characters that its own lacks.
RUN apt-get update && apt-get install -y --no-install-recommends fonts-wqy-microhei && rm -rf /var/lib/apt/lists/*
COPY matplotlibrc /etc/countersign/matplotlibrc
ENV MATPLOTLIBRC=/etc/countersign/matplotlibrc

# The root file system is read-only at run time, so bytecode is compiled here.
RUN pip install --no-cache-dir pandas matplotlib openpyxl scipy scikit-learn ipykernel \
 && python -m compileall -q -x '/(test|tests)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
