"""Training the arms of an experiment alike."""

import statistics

import foveal

SEEDS = (0, 1, 2)


def train_arms(data, work, arms, **settings):
    """Each arm's runs, one per seed. `arms` holds builder options. Finished runs are not repeated."""
    return {
        name: [
            foveal.train(data, out=work / f"{name}-{seed}", seed=seed, resume=True, options=options, **settings)
            for seed in SEEDS
        ]
        for name, options in arms.items()
    }


def parameters(run):
    return f"{sum(weight.numel() for weight in foveal.create(run).parameters()):,} parameters"


def spread(values):
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}"
