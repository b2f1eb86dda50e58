# A sandbox image for data work, notebook sessions included:
#   docker build -t countersign-data -f deploy/data.Dockerfile deploy
FROM python:3-slim

# The root file system is read-only at run time, so bytecode is compiled here.
RUN pip install --no-cache-dir pandas matplotlib openpyxl ipykernel \
 && python -m compileall -q -x '/(test|tests)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
