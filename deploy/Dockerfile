# The image for deploy/rayjob.yaml. From the repository's root:
#   docker build -f deploy/Dockerfile -t YOUR_REGISTRY/masklab:1 .
FROM rayproject/ray:2.61.0-py311-gpu
WORKDIR /home/ray/masklab-src
COPY --chown=ray pyproject.toml constraints.txt README.md ./
COPY --chown=ray platform platform
COPY --chown=ray search_spaces search_spaces
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt .
