from conformal_plugins.measures.anytime_s import AnytimeS
class Adaptive(AnytimeS): pass
