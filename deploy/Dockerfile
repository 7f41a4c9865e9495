# From the repository's root:
#   docker build -f deploy/Dockerfile -t histogate .
#   docker build -f deploy/Dockerfile -t histogate:cuda --build-arg EXTRAS="[cuda]" .
FROM python:3.11-slim
ARG EXTRAS=""

COPY pyproject.toml constraints.txt README.md LICENSE NOTICE /source/
COPY histogate /source/histogate
COPY pipeline /source/pipeline
COPY dicom_io /source/dicom_io
COPY worker /source/worker
COPY migrations /source/migrations
RUN pip install --no-cache-dir -c /source/constraints.txt "/source${EXTRAS}" \
    && rm -r /source \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/histogate histogate

USER histogate
ENV HISTOGATE_DATA_DIR=/var/lib/histogate/data
VOLUME /var/lib/histogate
EXPOSE 11112 8080
ENTRYPOINT ["histogate"]
CMD ["serve"]
