"""Multiple stars, whose components move together with no cluster around them."""

import numpy as np

from ocsearch.mixture.fit import Fit
from ocsearch.mixture.model import profile, width_of
from ocsearch.sky.scales import angle_deg

#: Companions are spread evenly in ln of their separation (Oepik's law), from where Gaia parts them to the tide's limit.
NEAREST_DEG, WIDEST_PC = 2 / 3600, 0.5
#: Companions a star for each e-fold of separation, at 10,000 to 100,000 au (Raghavan et al. 2010).
COMPANIONS = 0.01
#: Systems of more stars than this are not known, and the best members of a poor cluster are enough to find one among.
MOST_IN_SYSTEM, BEST_MEMBERS = 5, 30


def evidence_of_companions(fit: Fit) -> float:
    """The part of a fit's evidence against the field that one multiple star explains.

    A star's ln(1 + odds) becomes ln(1 + odds / (1 + c)), where c is its density as a brighter member's companion over
    its density in the field.
    """
    model, cone = fit.model, fit.cone
    best = np.argsort(-fit.odds, kind="stable")[:BEST_MEMBERS]
    best = best[np.argsort(cone.g_mag[best], kind="stable")]
    (x, y), odds = cone.offsets[:, best] + [[cone.x - model.x], [cone.y - model.y]], fit.odds[best]
    squared = (x - x[:, None]) ** 2 + (y - y[:, None]) ** 2
    is_near = (squared < angle_deg(WIDEST_PC, model.mean[2]) ** 2) & (odds > 1)
    as_companion = np.tril(is_near / (squared + NEAREST_DEG**2), -1).sum(axis=1) * COMPANIONS / (2 * np.pi)
    peak = fit.probability.sum() * width_of(model.slope) * (model.slope - 1) / (np.pi * model.r50_deg**2)
    as_member = peak * profile((x**2 + y**2) / model.r50_deg**2, model.slope) + 1e-30
    lost = np.log1p(odds) - np.log1p(odds / (1 + odds * as_companion / as_member))
    return float(np.sort(is_near * lost, axis=1)[:, 1 - MOST_IN_SYSTEM :].sum(axis=1).max(initial=0))
