"""The shards, time, memory and disk that a run's jobs will need."""

import math

from hidemk_cli.config import TrainSettings
from hidemk_cli.knockoffs import generate
from hidemk_cli.models.training import memory_needed
from hidemk_cli.workflow.chain import Chain

GENOTYPES_PER_SHARD = 1e10
# CPU seconds for each genotype: about five times what the benchmark measures, since a job that runs out is lost time.
_SECONDS = {"prepare": 1e-7, "shards": 2e-7, "train": 7e-7, "finish": 5e-7}
_SECONDS_PER_NETWORK_EPOCH = 1e-8
_CUDA_MEMORY = 4 << 30  # that its libraries take on the host


class Estimates:
    def __init__(self, chain: Chain) -> None:
        """A file that does not list its variants is not read to count them, so its size on disk stands in."""
        self.chain, self.knockoffs, self.train = chain, chain.settings[0], chain.options[TrainSettings]
        if folders := chain.inputs.folders:
            self.samples, self.variants = folders[0].sample_count, len(folders[0].variants)
        else:
            genotypes = chain.sources[0].cohort.genotypes
            calls = sum(path.stat().st_size / (4 if path.suffix == ".vcf" else 0.1) for path in genotypes.files)
            self.samples = len(genotypes.samples)
            self.variants = genotypes.variant_count or math.ceil(calls / self.samples)
        self.draws = self.knockoffs.draw_count(self.samples, self.variants)
        self._genotypes = self.samples * self.variants * len(chain.settings)

    @property
    def shards(self) -> int:
        return min(200, max(2, math.ceil(self._genotypes * self.draws / GENOTYPES_PER_SHARD)))

    @property
    def disk(self) -> float:
        """In bytes: the originals and copies, and each trait's scores as arrays and as text."""
        columns = self.variants * len(self.chain.settings) * self.draws * (self.knockoffs.copies + 1)
        rows = self.variants + columns * self.knockoffs.copies / (self.knockoffs.copies + 1)
        rows *= bool(self.chain.sources)
        return rows * generate.bytes_per_row(self.samples, self.knockoffs) + 16 * columns * len(self.chain.traits)

    def memory_and_minutes(self, step: str, tasks: int, cpus: int, gpu: bool) -> tuple[str, str]:
        """For one of a step's `tasks`, as sbatch takes them."""
        samples, knockoffs, train, traits = self.samples, self.knockoffs, self.train, len(self.chain.traits)
        rate = _SECONDS[step] * (knockoffs.copies + 1) / 6
        memory: float = generate.BASE_MEMORY + 1000 * self.variants
        memory += cpus * generate.memory_per_thread(samples, knockoffs, self.variants)
        if step == "prepare":
            memory += 12_000 * samples
        elif step == "shards":
            rate *= self.draws / tasks
        else:
            searched = len(train.l1) * train.folds * train.epochs * train.for_comparison * (step == "train")
            rate = (rate + searched * _SECONDS_PER_NETWORK_EPOCH) * traits
            cpus = cpus if searched else min(cpus, traits)  # one trait's chain takes one CPU
            memory = max(memory, memory_needed(samples, self.variants, knockoffs.copies, train, cpus))
        megabytes = math.ceil((1.5 * memory + gpu * _CUDA_MEMORY) / 2**20) + 500
        return f"{megabytes}M", str(20 + math.ceil(rate * self._genotypes / cpus / 60))
