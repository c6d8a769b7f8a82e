<!--
  A ball of 20 mm follows a path of 20 cm over a dome of radius 0.5 m, and presses on it with 5 N.
  Both bodies are in the frame of the flange. The dome is modelled as a whole sphere, which would
  reach the links of many arms, so it meets only the ball.
-->
<mujoco model="wipe">
  <custom>
    <numeric name="contact/speed" data=".15"/>
    <numeric name="contact/force" data="10"/>
    <numeric name="draw/dome" data=".03 .03 .01"/>
    <numeric name="draw/friction" data=".2 .4"/>
    <numeric name="draw/force_bias" data=".5"/>
    <text name="planner/sees" data="nominal_goal velocity force"/>
    <numeric name="planner/history" data="3"/>
    <numeric name="goal/force" data="5"/>
    <numeric name="goal/speed" data=".05"/>
    <numeric name="goal/wait" data="3"/>
    <numeric name="reward/off_axis" data="1"/>
    <numeric name="reward/force_error" data=".01"/>
  </custom>
  <worldbody>
    <body name="tool">
      <geom type="capsule" fromto="0 0 0 0 0 .07" size=".004" density="2700" contype="0" conaffinity="0"/>
      <geom pos="0 0 .08" size=".01" density="2700" contype="1025" rgba="1 .55 .1 1"/>
      <site name="tip" pos="0 0 .08" size=".001"/>
    </body>
    <body name="workpiece" pos="0 .1 .1">
      <site name="start" type="box" pos="0 -.1 -.02" size=".002 .002 .002" group="4"/>
      <site name="goal" type="cylinder" pos="0 -.1 0" size=".01 .001" group="4"/>
      <site name="path1" pos="0 .1 0" group="4"/>
      <body name="dome">
        <geom pos="0 0 .5" size=".5" contype="0" conaffinity="1024" rgba=".35 .47 .65 1"/>
      </body>
    </body>
  </worldbody>
</mujoco>
