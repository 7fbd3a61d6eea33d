# The image for kuberay-job.yaml. From the root of the checkout: docker build -f clusters/Dockerfile -t IMAGE .
FROM rayproject/ray:2.61.0-py311-gpu
WORKDIR /home/ray/raytrain-source
COPY --chown=ray pyproject.toml constraints.txt README.md ./
COPY --chown=ray raytrain raytrain
COPY --chown=ray tune_configs tune_configs
RUN pip install --no-cache-dir --constraint constraints.txt .
WORKDIR /home/ray
