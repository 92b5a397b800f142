package main

import "os/exec"

// plantedRows matches the row lines of one transaction, in all three tables.
const plantedRows = `\|"value":"shop-1/a"},{"name":"n","type":"bigint","value":5}|`

// tamperer returns the stage, if any, that --plant puts before a worker's pgapply. It
// leaves the positions alone, so walpipe cannot notice, and only the audit can.
func (f *fleet) tamperer(n *node) []*exec.Cmd {
	action, planted := map[string]string{"loss": "d", "duplicate": "p"}[f.Plant]
	if !planted || n.name != "shop-2" {
		return nil
	}
	return []*exec.Cmd{exec.CommandContext(f.ctx, "sed", "--unbuffered", plantedRows+action)}
}
