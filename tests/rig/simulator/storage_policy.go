package simulator

import (
	"cmp"
	"fmt"
	"slices"

	pbm "github.com/vmware/govmomi/pbm/types"
	"github.com/vmware/govmomi/vim25/types"
)

// SetDiskPolicy is an administrator's change of an FCD's storage policy, given by name.
func (s *Sim) SetDiskPolicy(id, name string) error {
	return s.control(func() error {
		d, err := s.diskCalled(id)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(s.policies, func(p *policy) bool { return p.name == name })
		if i < 0 {
			return fmt.Errorf("no policy is named %q", name)
		}
		d.policy = s.policies[i]
		return nil
	})
}

func (s *Sim) pbmContent(*call, *pbm.PbmRetrieveServiceContent) (pbm.PbmServiceInstanceContent, error) {
	return pbm.PbmServiceInstanceContent{
		AboutInfo:                 pbm.PbmAboutInfo{Name: "PBM", Version: "2.0", InstanceUuid: s.content.About.InstanceUuid},
		SessionManager:            ref{Type: "PbmSessionManager", Value: "SessionManager"},
		CapabilityMetadataManager: ref{Type: "PbmCapabilityMetadataManager", Value: "CapabilityMetadataManager"},
		ProfileManager:            ref{Type: "PbmProfileProfileManager", Value: "ProfileManager"},
		ComplianceManager:         ref{Type: "PbmComplianceManager", Value: "complianceManager"},
		PlacementSolver:           ref{Type: "PbmPlacementSolver", Value: "placementSolver"},
	}, nil
}

func (s *Sim) pbmQueryProfile(c *call, req *pbm.PbmQueryProfile) (ids []pbm.PbmProfileId, err error) {
	if req.ProfileCategory == "" || req.ProfileCategory == string(pbm.PbmProfileCategoryEnumREQUIREMENT) {
		for _, p := range s.policies {
			ids = append(ids, pbm.PbmProfileId{UniqueId: p.id})
		}
	}
	return ids, s.require(c, s.root, StorageProfileView)
}

func (s *Sim) pbmPolicy(c *call, id pbm.PbmProfileId) (*policy, error) {
	if err := s.require(c, s.root, StorageProfileView); err != nil {
		return nil, err
	}
	if p := s.policyWithID(id.UniqueId); p != nil {
		return p, nil
	}
	return nil, invalidArgument("profileId")
}

func (s *Sim) pbmRetrieveProfiles(c *call, req *pbm.PbmRetrieveContent) (profiles []pbm.BasePbmProfile, err error) {
	if len(req.ProfileIds) == 0 {
		return nil, invalidArgument("profileIds")
	}
	for _, id := range req.ProfileIds {
		p, err := s.pbmPolicy(c, id)
		if err != nil {
			return nil, err
		}
		profiles = append(profiles, &pbm.PbmCapabilityProfile{
			PbmProfile:      pbm.PbmProfile{ProfileId: id, Name: p.name},
			ProfileCategory: string(pbm.PbmProfileCategoryEnumREQUIREMENT),
			ResourceType:    pbm.PbmProfileResourceType{ResourceType: string(pbm.PbmProfileResourceTypeEnumSTORAGE)},
			Constraints:     &pbm.PbmCapabilityConstraints{},
		})
	}
	return profiles, nil
}

// pbmCheckCompatibility answers for each hub, or for all datastores if none is given. One that does not fit has an error.
func (s *Sim) pbmCheckCompatibility(c *call, req *pbm.PbmCheckCompatibility) (results []pbm.PbmPlacementCompatibilityResult, err error) {
	p, err := s.pbmPolicy(c, req.Profile)
	if err != nil {
		return nil, err
	}
	hubs := req.HubsToSearch
	if len(hubs) == 0 {
		for _, ds := range s.datastores {
			hubs = append(hubs, pbm.PbmPlacementHub{HubType: ds.ref.Type, HubId: ds.ref.Value})
		}
	}
	for _, hub := range hubs {
		result := pbm.PbmPlacementCompatibilityResult{Hub: hub}
		if !slices.ContainsFunc(p.datastores, func(ds *datastore) bool { return ds.ref == ref{Type: hub.HubType, Value: hub.HubId} }) {
			result.Error = []types.LocalizedMethodFault{{
				Fault: &pbm.PbmCompatibilityCheckFault{Hub: hub}, LocalizedMessage: "Datastore does not match current VM policy.",
			}}
		}
		results = append(results, result)
	}
	return results, nil
}

func (s *Sim) pbmCheckRequirements(c *call, req *pbm.PbmCheckRequirements) ([]pbm.PbmPlacementCompatibilityResult, error) {
	if len(req.PlacementSubjectRequirement) == 1 {
		if wanted, ok := req.PlacementSubjectRequirement[0].(*pbm.PbmPlacementCapabilityProfileRequirement); ok {
			return s.pbmCheckCompatibility(c, &pbm.PbmCheckCompatibility{HubsToSearch: req.HubsToSearch, Profile: wanted.ProfileId})
		}
	}
	return nil, invalidArgument("placementSubjectRequirement")
}

func (s *Sim) pbmQueryMatchingHub(c *call, req *pbm.PbmQueryMatchingHub) (hubs []pbm.PbmPlacementHub, err error) {
	results, err := s.pbmCheckCompatibility(c, &pbm.PbmCheckCompatibility{HubsToSearch: req.HubsToSearch, Profile: req.Profile})
	for _, result := range results {
		if len(result.Error) == 0 {
			hubs = append(hubs, result.Hub)
		}
	}
	return hubs, err
}

func (s *Sim) pbmAssociatedProfile(c *call, req *pbm.PbmQueryAssociatedProfile) (ids []pbm.PbmProfileId, err error) {
	if req.Entity.ObjectType != string(pbm.PbmObjectTypeVirtualDiskUUID) {
		err = invalidArgument("entity")
	}
	if d := s.byID[req.Entity.Key]; d != nil && slices.Contains(s.policies, d.policy) {
		ids = append(ids, pbm.PbmProfileId{UniqueId: d.policy.id})
	}
	return ids, cmp.Or(s.require(c, s.root, StorageProfileView), err)
}

func (s *Sim) pbmAssociatedProfiles(c *call, req *pbm.PbmQueryAssociatedProfiles) (results []pbm.PbmQueryProfileResult, err error) {
	for _, entity := range req.Entities {
		ids, err := s.pbmAssociatedProfile(c, &pbm.PbmQueryAssociatedProfile{Entity: entity})
		if err != nil {
			return nil, err
		}
		results = append(results, pbm.PbmQueryProfileResult{Object: entity, ProfileId: ids})
	}
	return results, nil
}
