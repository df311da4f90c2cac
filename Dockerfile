FROM python:3.11-slim

RUN useradd --uid 10001 --create-home corestream \
    && install -d -o corestream -g corestream -m 700 /data

COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements.lock /src && rm -r /src

USER 10001
ENV CORESTREAM_HOST=0.0.0.0 \
    CORESTREAM_PORT=8000 \
    CORESTREAM_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/home/corestream/compiled

# A container on the same kind of processor then starts without compiling.
RUN python -c "from corestream.warmup import warm_up; warm_up()"

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['CORESTREAM_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["corestream"]
CMD ["serve"]
