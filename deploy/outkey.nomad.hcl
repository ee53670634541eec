# Runs an Outkey node on every Nomad client that has `meta { outkey = "true" }` and the raw_exec driver.
# See docs/fleet.md for what those hosts need, and for the variables under nomad/jobs/outkey.

variable "database" {
  description = "PostgreSQL's URL, without its password."
  type        = string
}

variable "bucket" {
  description = "Such as s3://acme-outkey."
  type        = string
}

variable "fleet" {
  description = "More keys for the fleet section of config.yaml, such as endpoint or region."
  type        = map(string)
  default     = {}
}

variable "config" {
  description = "The rest of config.yaml, such as its kms and api sections."
  type        = string
  default     = ""
}

variable "home" {
  description = "It must outlast allocations, since the VMs do."
  type        = string
  default     = "/var/lib/outkey"
}

variable "outkey" {
  description = "The command that runs Outkey on the hosts."
  type        = list(string)
  default     = ["outkey"]
}

variable "name" {
  type    = string
  default = "outkey"
}

job "outkey" {
  id   = var.name
  name = var.name
  type = "system"

  constraint {
    attribute = "${meta.outkey}"
    value     = "true"
  }

  # Run a new version's `outkey setup` on the hosts first. A node that builds its guest here may be taken for lost.
  update {
    max_parallel = 1
    stagger      = "2m"
  }

  group "node" {
    # Soon enough that a daemon which has crashed is back before its lease runs out.
    restart {
      mode     = "delay"
      delay    = "2s"
      attempts = 30
      interval = "1m"
    }

    task "daemon" {
      driver = "raw_exec"
      # It finishes the pauses that are under way, and gives requests in flight 10 s.
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        command = "/bin/sh"
        args = concat([
          "-ec",
          "install -d -m 700 \"$OUTKEY_HOME\"; install -m 600 secrets/config.yaml \"$OUTKEY_HOME\"; \"$@\" setup; exec \"$@\" serve",
          "sh",
        ], var.outkey)
      }

      env {
        OUTKEY_HOME = var.home
      }

      template {
        destination = "secrets/config.yaml"
        data        = "fleet: ${jsonencode(merge({ database = var.database, bucket = var.bucket }, var.fleet))}\n${var.config}\n"
      }

      # PGPASSWORD and, unless the hosts have a role, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/${var.name}" }}{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      # For the daemon and its broker workers. VMs have control groups of their own, so reserve room for them on the host.
      resources {
        cpu    = 500
        memory = 4096
      }
    }
  }
}
