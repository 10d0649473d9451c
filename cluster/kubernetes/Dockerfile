# One image for the scheduler, the workers and the job. From the top of the repository:
#   docker build -f cluster/kubernetes/Dockerfile -t asrbatch .
FROM python:3.13-slim
COPY pyproject.toml README.md /source/
COPY asrbatch /source/asrbatch
RUN pip install --no-cache-dir '/source[s3,av]' && rm -r /source && useradd --uid 1000 -m asrbatch
USER 1000
WORKDIR /home/asrbatch
# Numba needs a writable cache, and the installed package is not one.
ENV NUMBA_CACHE_DIR=/tmp/numba
CMD ["asrbatch", "--help"]
