"""What the user asks of the classifier."""

from dataclasses import dataclass
from typing import Any, Self

from lightning_bsbs import specs
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.errors import require
from lightning_bsbs.losses import Loss
from lightning_bsbs.nets import network_of
from lightning_bsbs.nets.base import Network
from lightning_bsbs.target.decision import Aim, Costs


@dataclass(frozen=True)
class Settings:
    """The options of `ImbalancedClassifier` that decide what is built, once they are checked."""

    network: Network | None
    members: int | None
    loss: Loss | None
    ensemble: Ensemble | None
    aim: Aim
    costs: Costs | None
    effort: str
    encoders: tuple[str, ...]
    calibrate: bool

    @classmethod
    def of(
        cls,
        net: Any,
        members: Any,
        loss: Any,
        ensemble: Any,
        aim: Any,
        costs: Any,
        effort: str,
        encoder: Any,
        calibrate: bool,
    ) -> Self:
        """The checked settings, from the options as the user gave them."""
        members, encoders, wanted = specs.builtin(members), tuple(map(str, specs.as_list(encoder))), Aim.of(aim, costs)
        require(members is None or members >= 1, "--model.members", members, "at least 1")
        require(effort in ("fast", "normal", "best"), "--model.effort", effort, "fast, normal or best")
        alone = len(encoders) < 2 or not Needs(encoders=encoders).refuses_encoders
        require(alone, "--model.encoder", encoder, "either none or names of models")
        require(wanted.name != "costs" or costs is not None, "--model.costs", costs, "given for that aim")
        network = network_of(net, in_place=members is None and ensemble is None)
        loss = None if loss is None else specs.build(Loss, loss, "--model.loss")
        ensemble = None if ensemble is None else specs.build(Ensemble, ensemble, "--model.ensemble")
        members = members or (ensemble.size if ensemble else None)
        return cls(network, members, loss, ensemble, wanted, costs, effort, encoders, calibrate)

    def needs(self, resampled: bool = False, selected: bool = False) -> Needs:
        """What the model needs of the data. The flags say whether the user named a resampler and a selection rule.

        A weighted sample of a long table serves any loss or rule. Only a run with no remedy named lets easy rows rest.
        """
        all_rows_for = "An ensemble" if self.ensemble else "A resampler" if resampled else None
        rests = self.calibrate and not (all_rows_for or selected or self.loss)
        return Needs(self.network, self.encoders, self.effort, all_rows_for=all_rows_for, rests=rests)
