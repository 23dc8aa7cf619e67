"""A real control plane on loopback, with simulated kubelets, volumes and autoscaler. Start with `cluster.Sandbox`."""
