"""The search over meshes and a job's settings, by branch and bound on estimates."""
