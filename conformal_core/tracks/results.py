Prediction=TrackResult=None
