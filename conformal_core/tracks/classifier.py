class TrackClassifier: pass
