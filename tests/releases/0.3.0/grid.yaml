data: {path: data.csv, target: churn}
model: {net: MLP}
grid: {resampler: [ROS]}
folds: 2
max_epochs: 2
jobs: 1
