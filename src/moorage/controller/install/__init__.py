"""The objects that install Moorage in a cluster. The Helm chart is tested to make the same ones."""
