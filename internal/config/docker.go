package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/sandbox"
)

var (
	gpuRequest = regexp.MustCompile(`^(all|[1-9][0-9]?|device=[\w-]+(,[\w-]+)*)?$`)
	// A URL is left out, since it could hold a credential.
	packageRequirement = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,99}(\[[\w., -]{1,100}\])?( *[<>=!~]=?=? *[\w.*+!-]{1,50},?){0,5}$`)
	gVisor             = regexp.MustCompile(`(?i)runsc|gvisor`)
)

const maxPackages = 200

// requirements lists what is installed over the profile's image. A notebook with packages gets its kernel unasked.
func (p *Profile) requirements() []string {
	all := slices.Clone(p.Packages)
	if p.Notebook && len(all) > 0 {
		all = append(all, "ipykernel")
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// SandboxImage names the image that the profile's sandboxes are made from: its own, or the one built from that with its packages.
func (p *Profile) SandboxImage() string {
	if len(p.Packages) == 0 {
		return p.Image
	}
	return fmt.Sprintf("countersign-built:%.6x", sha256.Sum256([]byte(p.Image+"\n"+strings.Join(p.requirements(), "\n"))))
}

func (p *Profile) validateDocker(check *checker) {
	p.Image = cmp.Or(p.Image, "python:3-slim")
	_, err := reference.ParseAnyReference(p.Image)
	check.that(err == nil, "image", "%.100q is not an image name: %v", p.Image, err)

	check.that(len(p.Packages) <= maxPackages, "packages", "may list at most %d packages", maxPackages)
	for _, requirement := range p.Packages {
		check.that(packageRequirement.MatchString(requirement), "packages", `has %.80q: give each package by itself, as "pandas" or "pandas>=2.2"`, requirement)
	}

	p.validatePreload(check)

	check.size("memory", &p.Memory, 2<<30, 64<<20)
	if p.FilesOnDisk() {
		check.size("workspace_size", &p.Workspace, 10<<30, 1<<20)
		check.that(p.Tmp.Bytes == 0 || p.Tmp.Bytes >= 1<<20, "tmp_size", "must be at least 1MiB")
		check.that(p.Home.Bytes == 0 || p.Home.Bytes >= 1<<20, "home_size", "must be at least 1MiB")
		p.MaxFiles = cmp.Or(p.MaxFiles, p.Memory.Bytes>>14)
	} else {
		p.validateFilesInMemory(check)
	}

	p.CPUs = cmp.Or(p.CPUs, 1)
	check.that(p.CPUs >= 0.1 && p.CPUs <= 1024, "cpus", "must be from 0.1 to 1024")
	p.Processes = cmp.Or(p.Processes, 256)
	check.that(p.Processes >= 64 && p.Processes <= 1<<20, "processes", "must be from 64 to 1048576")
	check.that(p.MaxFiles >= 100, "max_files", "must be at least 100")
	check.that(gpuRequest.MatchString(p.GPUs), "gpus", `must be "all", a count such as "1", or "device=0,1"`)
	check.that(p.Unwatched || !gVisor.MatchString(p.Runtime), "runtime",
		"is gVisor, under which escape attempts are contained but not detected: accept that with unwatched = true")

	for i := range p.Mounts {
		m := &p.Mounts[i]
		check.that(m.Source != "" && path.IsAbs(m.Target), "mounts", "needs a source, and an absolute target, in each entry")
		m.Source = check.path(m.Source)
		m.Target = path.Clean(m.Target)
		for _, own := range []string{"/workspace", "/tmp", "/home/sandbox", "/proc", "/sys", "/dev", "/.countersign"} {
			check.that(!sandbox.Within(own, m.Target) && !sandbox.Within(m.Target, own), "mounts", "has the target %q, which overlaps the sandbox's own %s", m.Target, own)
		}
	}
	hosts := map[string]bool{}
	for name, address := range p.ExtraHosts {
		check.that(!hosts[strings.ToLower(name)], "extra_hosts", "gives %.80q twice, under two spellings", strings.ToLower(name))
		hosts[strings.ToLower(name)] = true
		_, err := netip.ParseAddr(address)
		check.that(err == nil && egress.IsHostName(strings.ToLower(name)), "extra_hosts", "must map host names to IP addresses, and has %.80q = %.80q", name, address)
	}
	for _, rule := range p.Egress {
		_, err := egress.ParseRule(rule)
		check.that(err == nil, "egress", "has %.80q: %v", rule, err)
	}
}

// FilesOnDisk reports whether a sandbox's own folders are volumes. Otherwise they are in its memory.
func (p *Profile) FilesOnDisk() bool {
	return p.Backend == BackendDocker && p.AllowsFilesOnDisk() && p.WorkDir == ""
}

func (p *Profile) validateFilesInMemory(check *checker) {
	check.size("workspace_size", &p.Workspace, p.Memory.Bytes/4, 1<<20)
	check.size("tmp_size", &p.Tmp, p.Memory.Bytes/8, 1<<20)
	check.size("home_size", &p.Home, p.Memory.Bytes/8, 1<<20)
	inMemory := p.Tmp.Bytes + p.Home.Bytes
	if p.WorkDir == "" {
		inMemory += p.Workspace.Bytes
	}
	check.that(inMemory <= p.Memory.Bytes/4*3, "memory",
		"is too small: with work_dir or checkpoints = false, workspace_size, tmp_size and home_size count as memory, and together may take at most three quarters of it")
	p.MaxFiles = cmp.Or(p.MaxFiles, p.Memory.Bytes>>15)
}

// egressPolicy is what the profile's sandboxes may reach.
func (p *Profile) egressPolicy() egress.Policy {
	policy := egress.Policy{Hosts: map[string]netip.Addr{}, Services: p.Services}
	for _, text := range p.Egress {
		if rule, err := egress.ParseRule(text); err == nil {
			policy.Rules = append(policy.Rules, rule)
		}
	}
	for name, address := range p.ExtraHosts {
		if addr, err := netip.ParseAddr(address); err == nil {
			policy.Hosts[strings.ToLower(name)] = addr.Unmap()
		}
	}
	return policy
}

// Container returns what the Docker backend needs of the profile.
func (p *Profile) Container() sandbox.Container {
	return sandbox.Container{
		Settings: p.Settings(), Image: p.SandboxImage(), BaseImage: p.Image, Requirements: p.requirements(), Runtime: p.Runtime, GPUs: p.GPUs,
		Unwatched: p.Unwatched, CPUs: p.CPUs, Processes: p.Processes, Workspace: p.Workspace.Bytes, Tmp: p.Tmp.Bytes, Home: p.Home.Bytes,
		OnDisk: p.FilesOnDisk(), MaxFiles: p.MaxFiles, WorkDir: p.WorkDir, Mounts: p.Mounts, ExtraHosts: p.ExtraHosts,
	}
}
