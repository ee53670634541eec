module outkey/agent

go 1.18
