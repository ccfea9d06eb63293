"""The built-in plugins. They register by entry point, as any other package's do."""

import pkgutil
from collections.abc import Callable
from typing import Any

import conformal_core as cc

PLUGINS = [
    "likelihoods.almost_uniform:AlmostUniform",
    "likelihoods.bernoulli:Bernoulli",
    "likelihoods.classifier:Classifier",
    "likelihoods.exponential:Exponential",
    "likelihoods.gaussian:Gaussian",
    "likelihoods.gaussian_mixture:GaussianMixture",
    "likelihoods.impossible:Impossible",
    "likelihoods.kernel_density:KernelDensity",
    "likelihoods.log_odds:LogOdds",
    "likelihoods.multivariate_gaussian:MultivariateGaussian",
    "likelihoods.poisson:Poisson",
    "likelihoods.probability:Probability",
    "likelihoods.scipy_stats:Scipy",
    "measures.adaptive:Adaptive",
    "measures.anytime_s:AnytimeS",
    "measures.aps:Aps",
    "measures.class_probability:ClassProbability",
    "measures.clipped_sprt:ClippedSprt",
    "measures.clusters:Clusters",
    "measures.extended_s:ExtendedS",
    "measures.lac:Lac",
    "measures.likelihood_ratio:LikelihoodRatio",
    "measures.mahalanobis:Mahalanobis",
    "measures.nearest_neighbour_ratio:NearestNeighbourRatio",
    "measures.nearest_neighbours:NearestNeighbours",
    "measures.prefixes:Prefixes",
    "measures.raps:Raps",
    "measures.residual:Residual",
    "measures.s_tau:STau",
    "measures.track_mean:TrackMean",
    "measures.value:Value",
    "taxonomies.combined:Combined",
    "taxonomies.group:Group",
    "taxonomies.label:Label",
    "taxonomies.length_band:LengthBand",
    "taxonomies.pooled:Pooled",
    "betting.bands:Bands",
    "betting.beta_plug_in:BetaPlugIn",
    "betting.composite_jumper:CompositeJumper",
    "betting.isotonic:Isotonic",
    "betting.kernel_plug_in:KernelPlugIn",
    "betting.legendre_jumper:LegendreJumper",
    "betting.mixture:Mixture",
    "betting.ons:Ons",
    "betting.optimal:Optimal",
    "betting.power:Power",
    "betting.rates:Rates",
    "betting.simple_jumper:SimpleJumper",
    "betting.simple_mixture:SimpleMixture",
    "betting.sleeper_drifter:SleeperDrifter",
    "betting.sleeper_stayer:SleeperStayer",
    "betting.universal:Universal",
    "betting.unknown_time:UnknownTime",
    "forecasters.auto:Auto",
    "forecasters.autoregression:Autoregression",
    "forecasters.counter:Counter",
    "forecasters.seasonal:Seasonal",
    "forecasters.trend:Trend",
]


@cc.hookimpl
def conformal_register(register: Callable[[type], Any]) -> None:
    for path in PLUGINS:
        register(pkgutil.resolve_name(f"{__name__}.{path}"))
