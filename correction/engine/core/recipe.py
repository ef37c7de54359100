"""A preset's learning-rate schedule and gradient clipping."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainerConfig:
    """has_decay: whether the learning rate decays linearly to zero over the second half of training."""

    warm_up_steps: int = 100
    has_decay: bool = True
    max_gradient_norm: float = 1.0

    def compute_learning_rate_factor(self, step: int, step_count: int) -> float:
        if not self.has_decay:
            return min((step + 1) / self.warm_up_steps, 1)
        return min((step + 1) / min(self.warm_up_steps, step_count / 10), 1, 2 * (1 - step / step_count))
