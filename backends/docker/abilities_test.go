package docker

import (
	"errors"
	"testing"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
)

func TestEachMissingAbilityHasItsRemedy(t *testing.T) {
	rootless := []string{"name=seccomp,profile=builtin", "name=rootless"}
	for want, a := range map[string]abilities{
		"Podman 5.8.6, which is not supported": {version: types.Version{Version: "5.8.6", Components: []types.ComponentVersion{{Name: "Podman Engine"}}}},
		"controllers memory: enable them":      {info: system.Info{CgroupVersion: "2", PidsLimit: true, CPUCfsQuota: true}},
		"controllers cpu: put `Delegate=":      {info: system.Info{CgroupVersion: "2", PidsLimit: true, MemoryLimit: true, SecurityOptions: rootless}},
		"needs cgroup v2":                      {info: system.Info{CgroupVersion: "1", SecurityOptions: rootless}},
		"snap remove docker":                   {info: system.Info{DockerRootDir: "/var/snap/docker/common/var-lib-docker", SecurityOptions: []string{"name=apparmor"}}},
		"switch it to Linux containers":        {info: system.Info{OSType: "windows"}},
	} {
		assert.ErrorContains(t, a.check(), want)
	}
	arm, unwatchable := abilities{version: types.Version{Arch: "arm64"}}, errors.New("set unwatched = true")
	assert.Regexp(t, "^the image x is for amd64.*--platform linux/arm64 x`$", arm.explainTrial(unwatchable, "x", "amd64"))
	assert.Equal(t, unwatchable, arm.explainTrial(unwatchable, "x", "arm64"))
	assert.Contains(t, abilities{info: system.Info{SecurityOptions: []string{"name=selinux"}}}.folderRemedy("/data"), "container_file_t")
}
